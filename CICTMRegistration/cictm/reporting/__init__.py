"""What people read: pictures of slices, HTML pages and the text for a methods section."""
