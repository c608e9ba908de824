from .cli.sample import main

if __name__ == "__main__":
    main(prog_name="sdb-sample")
