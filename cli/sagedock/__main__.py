from sagedock.commands.main import main

raise SystemExit(main())
