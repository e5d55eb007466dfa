from lensfm.cli import main

main()
