package cli

import (
	"fmt"
	"maps"
	"slices"

	"github.com/alecthomas/kong"
	"github.com/posener/complete"
	"github.com/willabides/kongplete"
)

// completeWord is the first argument with which a shell asks for completions of the line in COMP_LINE. The variable alone
// is not enough: a command that inherited it would exit 0 without having run.
const completeWord = "__complete"

// scripts have the program's name as [1], and the command that completes as [2]. Where it offers nothing, the shell offers files.
var scripts = map[string]string{
	"bash": "complete -o default -C %[2]s %[1]s\n",
	"zsh":  "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }\nautoload -Uz bashcompinit && bashcompinit\ncomplete -o default -C %[2]s %[1]s\n",
	"fish": `function __orderly_complete
    set -lx COMP_LINE (commandline -cp)
    set -l words (eval $argv)
    set -q words[1]; or set words (__fish_complete_path (commandline -ct))
    string join \n -- $words
end
complete -f -c %[1]s -a "(__orderly_complete %[2]s)"
`,
}

// completionFlag prints a shell's script, and exits.
type completionFlag string

// BeforeReset runs before required flags are asked for.
func (completionFlag) BeforeReset(command *kong.Context, path *kong.Path) error {
	shell, _ := command.FlagValue(path.Flag).(completionFlag)
	script, known := scripts[string(shell)]
	if !known {
		return fmt.Errorf("--completion takes bash, zsh or fish, not %q", shell)
	}
	name := ShellWord(command.Model.Name)
	fmt.Fprintf(command.Stdout, script, name, ShellWord(name+" "+completeWord))
	command.Exit(Done)
	return nil
}

// printCompletions answers a shell.
func printCompletions(parser *kong.Kong) error {
	shells := complete.PredictSet(slices.Collect(maps.Keys(scripts))...)
	command, err := kongplete.Command(parser, kongplete.WithPredictor("shell", shells))
	if err != nil {
		return err
	}
	completer := complete.New(parser.Model.Name, command)
	completer.Out = parser.Stdout
	if !completer.Complete() {
		return Usage(fmt.Errorf("%s is for shells; --completion prints the script that uses it", completeWord))
	}
	return nil
}
