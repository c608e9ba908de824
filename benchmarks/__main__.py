from .cli import main

if __name__ == "__main__":  # `speed` starts fresh processes, which import this module again.
    main(prog_name="sdb-bench")
