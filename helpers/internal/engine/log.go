package engine

import (
	"context"
	"log/slog"
	"time"
)

// log hands a line to the program's logger, on a goroutine that holds no lock.
func (e *Engine) log(level slog.Level, message string, attrs ...slog.Attr) {
	const backlog = 4096 // lines, beyond which a slow logger loses them
	if e.Logger == nil || len(e.logs) == backlog {
		return
	}
	record := slog.NewRecord(time.Now(), level, message, 0)
	record.AddAttrs(attrs...)
	e.logs = append(e.logs, record)
	if len(e.logs) == 1 {
		e.command(func() { e.writeLogs(record) })
	}
}

// writeLogs empties the backlog, of which record is the first line.
func (e *Engine) writeLogs(record slog.Record) {
	ctx, handler := context.Background(), e.Logger.Handler()
	for more := true; more; {
		if handler.Enabled(ctx, record.Level) {
			_ = handler.Handle(ctx, record) // as slog.Logger does
		}
		e.mu.Lock()
		e.logs = e.logs[1:]
		more = len(e.logs) > 0
		if more {
			record = e.logs[0]
		}
		e.mu.Unlock()
	}
}
