"""python -m gpuquant."""

from gpuquant.cli import main

raise SystemExit(main())
