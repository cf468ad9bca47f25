import sys

from dsml_lift.cli.main import main

sys.exit(main())
