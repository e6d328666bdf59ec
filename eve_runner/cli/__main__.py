from eve_runner.cli import main

main(prog_name="eve")
