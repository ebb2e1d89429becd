"""The command line. Only this package imports typer and rich, and nothing heavy is imported until there is work."""
