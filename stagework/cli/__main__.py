from stagework.cli.main import main

main()
