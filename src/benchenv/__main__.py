from benchenv.cli import main

raise SystemExit(main())
