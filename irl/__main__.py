from irl.cli.main import main

raise SystemExit(main())
