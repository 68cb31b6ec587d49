//go:build bench

package main

import (
	"bufio"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/efa-go/verbs/efasim"
)

//go:embed loop.py
var script string

// pythonLoop tells loop.py which half of a round to run, and reads how long it took.
type pythonLoop struct {
	cmd      *exec.Cmd
	commands io.WriteCloser
	answers  *bufio.Reader
}

func openPython(device string, w workload) (_ loop, err error) {
	l := &pythonLoop{cmd: exec.Command(*python, "-c", script, device,
		fmt.Sprint(w.batch), fmt.Sprint(w.perQP), fmt.Sprint(messageSize), fmt.Sprint(bufferSize))}
	l.cmd.Stderr = os.Stderr
	if l.cmd.Env, err = efasim.Current().Environ(); err != nil {
		return nil, err
	}
	if l.commands, err = l.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	answers, err := l.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	l.answers = bufio.NewReader(answers)
	return l, l.cmd.Start()
}

func (l *pythonLoop) post() (time.Duration, error) { return l.run("post") }
func (l *pythonLoop) reap() (time.Duration, error) { return l.run("reap") }

func (l *pythonLoop) run(half string) (took time.Duration, err error) {
	if _, err = fmt.Fprintln(l.commands, half); err == nil {
		_, err = fmt.Fscanln(l.answers, &took)
	}
	return took, err
}

func (l *pythonLoop) close() error { return errors.Join(l.commands.Close(), l.cmd.Wait()) }
