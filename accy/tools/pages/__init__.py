"""What the HTML pages share. Each is one file that needs no network."""
