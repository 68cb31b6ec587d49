# Usage: awk -f scripts/test-kernel.awk EXPECTED-SKIPS LOG
#
# Prints the failures in a log of scripts/test-kernel, and counts its results. A skip whose reason
# is not expected is a failure, and so is a suite that ends badly with no failed test.

function fail(what, output) {
	printf "\nFAIL %s %s\n%s", suite, what, output
	suiteFailed++
}

function skip(test,    reason, pattern) {
	reason = lastLine[test]
	sub(/^ *[^ ]+\.go:[0-9]+: /, "", reason)
	for (pattern in expected) {
		if (reason ~ "^(" pattern ")$") {
			reasons[reason]++
			suiteSkipped++
			return
		}
	}
	fail(test, "    It skipped, and " ARGV[1] " does not list its reason: " reason "\n")
}

function endSuite(status) {
	if (suite == "") return
	if (status != "0" && (kind == "program" || !finished || !suiteFailed)) fail("ended with status " status, outputOf[test])
	else if (kind == "program") suitePassed++
	else if (!finished) fail("did not run to its end", outputOf[test])
	table = table sprintf("%-28s %4d passed, %d failed, %d skipped\n", suite, suitePassed, suiteFailed, suiteSkipped)
	passed += suitePassed; failed += suiteFailed; skipped += suiteSkipped
	suitePassed = suiteFailed = suiteSkipped = finished = 0
	suite = test = ""
	split("", outputOf)
	split("", lastLine)
}

FILENAME == ARGV[1] { if (!/^(#|$)/) expected[$0]; next }
/^#### start / { endSuite("unknown"); kind = $3; suite = $0; sub(/^#### start [a-z]+ /, "", suite); next }
/#### end [0-9]+$/ { endSuite($NF); next }
/^=== (RUN|CONT|NAME|PAUSE) / { test = $3; next }
# A test that passes counts only if it has no subtests, which may all have skipped.
/^(    )*--- [A-Z]+: / {
	if (passedAt && index($0, "-") > passedAt) suitePassed--
	passedAt = $2 == "PASS:" ? index($0, "-") : 0
}
/^(    )*--- PASS: / { suitePassed++; next }
/^(    )*--- FAIL: / { fail($3, outputOf[$3]); next }
/^(    )*--- SKIP: / { skip($3); next }
/^(PASS|FAIL)$/ { finished = 1; test = ""; next }
{ outputOf[test] = outputOf[test] $0 "\n"; lastLine[test] = $0 }

END {
	endSuite("unknown")
	printf "\n%s\n", table
	for (reason in reasons) printf "%4d skipped: %s\n", reasons[reason], reason
	if (!passed && !failed) print "No test ran."
	printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
	exit failed || !passed
}
