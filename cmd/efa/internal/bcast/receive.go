package bcast

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/efa-go/verbs/helpers"
)

// Contents counts what was sent.
type Contents struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
}

func (m *manifest) contents() Contents { return Contents{Files: m.files(), Bytes: m.size()} }

// Receive is the part of every rank but 0. Nil means that cfg.Dest is a copy, and synced.
func Receive(ctx context.Context, g helpers.Group, cfg Config) (_ Contents, err error) {
	var r ring
	defer func() { err = errors.Join(err, r.close()) }()
	f, err := prepare(ctx, g, cfg, &r)
	if err != nil {
		_ = greet(ctx, g, greeting{Host: cfg.Host, Failure: err.Error()}) // else rank 0 says that this one left
		return Contents{}, err
	}
	d := newDecoder(f, func(m *manifest) (*dest, error) { return openDest(ctx, cfg.dest(f), m) })
	defer d.close()
	if err := r.broadcast(ctx, g, d.stream(), helpers.BroadcastConfig{}); err != nil {
		return Contents{}, err
	}
	return d.dest.contents(), nil
}

func (cfg Config) dest(f format) destConfig {
	return destConfig{path: cfg.Dest, force: cfg.Force, run: f.Salt}
}

// prepare returns only once rank 0 listens to the greetings, or has gone.
func prepare(ctx context.Context, g helpers.Group, cfg Config, r *ring) (format, error) {
	if err := greet(ctx, g, greeting{Host: cfg.Host}); err != nil {
		return format{}, err
	}
	openErr := r.open(cfg.Devices)
	f, err := awaitFormat(ctx, g)
	if openErr != nil {
		return f, openErr
	}
	if err != nil {
		return f, err
	}
	return f, r.alloc(f, cfg.Memory)
}

func greet(ctx context.Context, g helpers.Group, hello greeting) error {
	return put(ctx, g, greetingPrefix+strconv.Itoa(g.Rank), hello)
}

func put(ctx context.Context, g helpers.Group, key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return g.Store.Put(ctx, key, data)
}

// awaitFormat waits for as long as rank 0 lives, since a large folder takes long to list.
func awaitFormat(ctx context.Context, g helpers.Group) (format, error) {
	var data []byte
	err := g.Store.Watch(ctx, announcementKey, func(e helpers.Event) bool {
		data = e.Value
		return e.Kind != helpers.KeySet
	})
	if err != nil {
		return format{}, err
	}
	var a announcement
	if err := json.Unmarshal(data, &a); err != nil {
		return format{}, fmt.Errorf("rank 0's announcement cannot be read; run one release on all hosts: %w", err)
	}
	if a.Failure != "" {
		return format{}, errors.New("rank 0 sends nothing: " + printable(a.Failure))
	}
	return a.Format, a.Format.validate()
}
