import sys

from daskclust.app.cli import main

sys.exit(main())
