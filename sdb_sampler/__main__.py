from .cli import main

main(prog_name="sdb-sample")
