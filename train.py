"""Train an agent and probe it as it learns: the same as `navprobe train`."""

import sys

if __name__ == "__main__":
    try:
        from navprobe.cli.main import main
    except KeyboardInterrupt:
        sys.exit(130)
    main(["train", *sys.argv[1:]])
