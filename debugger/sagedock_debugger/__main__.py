from sagedock_debugger.main import main

raise SystemExit(main())
