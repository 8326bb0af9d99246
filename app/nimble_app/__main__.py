from nimble_app.cli import main

main()
