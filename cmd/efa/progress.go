package main

import (
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const redrawEvery = 100 * time.Millisecond

// progress is a bar that fills as a given time passes. A nil one is not shown.
type progress struct{ erase func() }

// startProgress returns nil unless w is a terminal.
func startProgress(w io.Writer, title string, length time.Duration) *progress {
	if file, ok := w.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return nil
	}
	bar := progressbar.NewOptions64(int64(length), progressbar.OptionSetWriter(w), progressbar.OptionSetDescription(title),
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
