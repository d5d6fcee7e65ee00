package command

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/souk/souk/protocol"
)

// An interpreter is a program that runs its first operand, as code or as the
// name of a script, and hands the rest to that as data.
type interpreter struct {
	names  string // separated by spaces, without version or extension
	code   string // matches the options that are followed by code
	valued string // matches the options that are followed by a setting
	data   string // matches the options that are followed by harmless data
	pairs  string // matches the options that are followed by a name and harmless data
	mixed  bool   // options may follow the first operand
	joins  bool   // every argument becomes code, unless it follows -File
}

const shells = "sh ash bash dash ksh mksh zsh csh tcsh fish nu"

var interpreters = []interpreter{
	{names: shells, code: `-[a-zA-Z]*c[a-zA-Z]*|--commands?(=.*)?`, valued: `[-+][a-zA-Z]*[oO]|--rcfile|--init-file`},
	{names: "python pythonw pypy py", code: `-[a-zA-Z]*[cm]`, valued: `-[WX]`},
	{names: "perl ruby", code: `-\w*[eE]`, valued: `-[Ir]`},
	{names: "node nodejs bun deno", code: `-[ep]+|--(eval|print)(=.*)?|eval|run`, valued: `-r|--require|--import`},
	{names: "php", code: `-[rBRE]`, valued: `-[cd]`},
	{names: "lua luajit r rscript julia osascript tclsh", code: `-[eE]|--eval(=.*)?`, valued: `-l`},
	{names: "awk gawk mawk nawk", code: `-[ef]|--(source|file)(=.*)?`, data: `-[vF]`},
	{names: "sed gsed", code: `-[a-zA-Z]*[ef]|--(expression|file)(=.*)?`, mixed: true},
	{names: "jq", valued: `--indent`, pairs: `--arg|--argjson`, mixed: true},
	{names: "su runuser flock script psql", code: `-[a-zA-Z]*c|--command(=.*)?`, mixed: true},
	{names: "mysql mariadb", code: `-[a-zA-Z]*e|--execute(=.*)?`, mixed: true},
	{names: "cmd powershell pwsh ssh watch sqlite", joins: true},
}

// launchers run the program that their first operand names.
const launchers = "env sudo doas nice nohup timeout time stdbuf setsid xargs busybox"

// forwardsOptions reports whether what follows a "--" can still act as an
// option of the program, or of one that it runs.
func forwardsOptions(program string) bool {
	return isOneOf(program, shells) || isOneOf(program, launchers) ||
		isOneOf(program, "find go cargo dotnet npm npx pnpm yarn bun deno uv uvx bazel stack cabal nix")
}

// isOneOf reports whether path is a program in names, as /bin/python3.12 is "python".
func isOneOf(path, names string) bool {
	name := strings.TrimSuffix(strings.ToLower(filepath.Base(path)), ".exe")
	return slices.Contains(strings.Fields(names), strings.TrimRight(name, "0123456789.-"))
}

// checkCode refuses a placeholder where a well-known program would run its
// value. It catches an operator's slip, and cannot know every program.
func checkCode(words []word) error {
	program, err := launched(words)
	if err != nil {
		return err
	}
	for i, w := range words {
		for _, in := range interpreters {
			if !w.Fixed() || !isOneOf(w.start(), in.names) {
				continue
			}
			if name := in.placeholderInCode(words[i+1:], i == program); name != "" {
				return runsValue(name, w.start())
			}
		}
	}
	return nil
}

func runsValue(name, program string) error {
	return protocol.Malformed.Errorf("%s would run the value of {%s}, so a caller could run any code", program, name).
		WithHint(`pass it to a script as an argument, as in sh -c 'echo "$1"' sh {%[1]s}; for the plain text {%[1]s}, write {{%[1]s}}`, name)
}

// launched returns the index of the program that runs in the end, past any launchers.
func launched(words []word) (int, error) {
	for i, w := range words {
		switch {
		case i > 0 && matches(`\w+=.*`, w.start()): // a variable for the program
		case !w.Fixed():
			return 0, runsValue(w.Names[0], words[0].start())
		case isOneOf(w.start(), launchers), i > 0 && matches(`[-\d].*`, w.start()):
		default:
			return i, nil
		}
	}
	return 0, nil
}

// placeholderInCode returns the name of a placeholder in args that the
// interpreter would run, or "". Unless it surely runs, its name may be a mere
// argument of something else, and only an option for code counts.
func (in interpreter) placeholderInCode(args []word, surely bool) string {
	isCode := surely // whether the next operand is
	for i := 0; i < len(args); i++ {
		w, text := args[i], args[i].start()
		announces := matches(in.code, text) || in.joins && matches(`(?i)[-/](c|k|command)`, text)
		if isCode = isCode || announces; isCode && !w.Fixed() {
			return w.Names[0]
		}
		switch {
		case in.joins:
			if i > 0 && strings.EqualFold(args[i-1].start(), "-File") {
				return ""
			}
		case matches(in.valued, text) && i+1 < len(args) && args[i+1].Fixed(), matches(in.data, text):
			i++
		case matches(in.pairs, text):
			i += 2
		case announces, matches(`[-+].*`, text):
		case !in.mixed && (i == 0 || !strings.HasPrefix(args[i-1].start(), "-")):
			return "" // a script, whose own arguments the rest are
		default:
			isCode = false
		}
	}
	return ""
}

func matches(pattern, text string) bool {
	return pattern != "" && regexp.MustCompile(`^(?s:`+pattern+`)$`).MatchString(text)
}
