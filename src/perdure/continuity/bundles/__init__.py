"""An agent outside its store: bundles that another store can take in, and Markdown for people."""
