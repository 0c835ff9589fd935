"""An agent outside its store: in a bundle, or handed off to another store."""
