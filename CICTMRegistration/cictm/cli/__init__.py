"""The library's commands. Nothing heavy is imported until there is work to do."""
