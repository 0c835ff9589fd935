"""Browser tools whose values come only from approved packets."""
