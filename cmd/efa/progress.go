package main

import (
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const redrawEvery = 100 * time.Millisecond

// progress is a bar that fills as a given time passes. A nil one is not shown.
type progress struct{ erase func() }

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func isPipe(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
}

// startProgress draws on stderr, if that is a terminal. It returns nil if stdout is a pipe,
// since a program like tee writes to the same terminal at times of its own.
func startProgress(out *output, title string, length time.Duration) *progress {
	if !isTerminal(out.stderr) || isPipe(out.stdout) {
		return nil
	}
	bar := progressbar.NewOptions64(int64(length), progressbar.OptionSetWriter(out.stderr), progressbar.OptionSetDescription(title),
		progressbar.OptionSetRenderBlankState(true), progressbar.OptionSetPredictTime(false), progressbar.OptionClearOnFinish())
	stop := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		// A bar that cannot be drawn is no reason to stop a run.
		for start, ticks := time.Now(), time.Tick(redrawEvery); ; {
			select {
			case <-ticks:
				_ = bar.Set64(int64(min(time.Since(start), length-1)))
			case <-stop:
				_ = bar.Finish()
				return
			}
		}
	})
	return &progress{erase: sync.OnceFunc(func() {
		close(stop)
		drawing.Wait()
	})}
}

func (p *progress) stop() {
	if p != nil {
		p.erase()
	}
}
