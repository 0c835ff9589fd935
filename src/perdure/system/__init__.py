"""The machine under perdure: processes, locks, the clock, text and the secret screen."""
