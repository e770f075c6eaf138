# Part of .ci/vm: reads the //ci: lines of one package's test files, and sorts its tests
# into runs for one guest. The variables guest, purpose, skips and cpus are as in plan.sh.
#
# It prints a line for each run: its number of CPUs, its tests, and the package's other tests.

function refuse(why) {
	printf "vm: %s:%d: %s: see .ci/vm -h\n", FILENAME, FNR, why >"/dev/stderr"
	refused = 1
	exit 1
}

function matches(glob) {
	gsub(/\./, "[.]", glob)
	gsub(/\*/, ".*", glob)
	return guest ~ "^" glob "$"
}

# attach gives the pending words, each as KEY=WORD, to a test or a file.
function attach(owner) {
	words[owner] = words[owner] pending
	pending = ""
}

# cpus_for returns how many CPUs a test with these words gets here, or 0 if it does not run.
function cpus_for(text,    list, i, pair, count, asked) {
	count = cpus + 0
	for (i = split(text, list); i > 0; i--) {
		split(list[i], pair, "=")
		if (pair[1] == "skip" && skips && matches(pair[2])) return 0
		if (pair[1] == "guest" && pair[2] == purpose) asked = 1
		if (pair[1] == "cpus" && pair[2] + 0 > count) count = pair[2] + 0
	}
	return (purpose == "" || asked) ? count : 0
}

FNR == 1 { attach(file); file = FILENAME }

/^\/\/ci:/ {
	key = substr($1, 6)
	if (key !~ /^(needs|guest|cpus|skip)$/ || NF < 2) refuse("bad directive " $0)
	for (i = 2; i <= NF; i++) {
		if (key == "guest" && $i !~ /^(systemd|systemd-hybrid|nomemory|arm64)$/) refuse("unknown guest " $i)
		if (key == "cpus" && $i !~ /^[1-8]$/) refuse("the number of CPUs must be 1 to 8")
		pending = pending " " key "=" $i
	}
}

/^\/\// { next }

/^func (Test|Fuzz|Example)/ && !/^func TestMain\(/ {
	name = substr($2, 1, index($2, "(") - 1)
	tests[++total] = name
	file_of[name] = file
	has_tests[file] = 1
	attach(name)
}

{ attach(file) }

END {
	if (refused) exit 1
	attach(file)
	for (i = 1; i < ARGC; i++) if (!has_tests[ARGV[i]]) shared = shared words[ARGV[i]]
	for (i = 1; i <= total; i++) gets[i] = cpus_for(shared words[file_of[tests[i]]] words[tests[i]])
	if (total == 0 && purpose == "") print cpus # benchmarks alone
	for (count = 1; count <= 8; count++) {
		chosen = others = ""
		for (i = 1; i <= total; i++) {
			if (gets[i] == count) chosen = chosen "|" tests[i]
			else others = others "|" tests[i]
		}
		if (chosen != "") print count, substr(chosen, 2), substr(others, 2)
	}
}
