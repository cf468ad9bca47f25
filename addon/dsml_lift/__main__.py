"""`python -m dsml_lift` is the command dsml-lift."""

import sys

from dsml_lift.commands.main import main

sys.exit(main())
