from keras_yolo.cli import main

raise SystemExit(main())
