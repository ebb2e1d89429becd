"""Reading and writing: images, transforms, points, tables and output folders."""
