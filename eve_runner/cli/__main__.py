from eve_runner.cli import run

run()
