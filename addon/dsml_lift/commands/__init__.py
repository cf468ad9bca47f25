"""The command dsml-lift. Each subcommand is a folder, whose command.py reads its arguments and prints."""
