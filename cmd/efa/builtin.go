package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// addBuiltinCommands adds cobra's help and completion. Left alone, each would answer an
// unknown argument with its usage and status 0.
func addBuiltinCommands(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = requireTopic
		case "completion":
			cmd.Args = requireShell
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
}

func requireTopic(help *cobra.Command, args []string) error {
	if _, _, err := help.Root().Find(args); err != nil {
		return fmt.Errorf("there is no subcommand %.40q; efa --help lists them", args[0])
	}
	return nil
}

// requireShell sees only the arguments that name none of completion's subcommands.
func requireShell(completion *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var shells []string
	for _, shell := range completion.Commands() {
		shells = append(shells, shell.Name())
	}
	return fmt.Errorf("there is no completion for %.40q; choose one of %s", args[0], strings.Join(shells, ", "))
}
