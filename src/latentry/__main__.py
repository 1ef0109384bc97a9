from latentry.cli import main

main()
