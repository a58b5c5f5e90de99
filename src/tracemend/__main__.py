from tracemend.cli.main import main

main()
