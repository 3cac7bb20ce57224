"""What each chart shows, apart from how it is drawn."""
