"""`python -m dsml_lift` is the command dsml-lift."""

import sys

from dsml_lift.cli.main import main

sys.exit(main())
