package check

import (
	"context"
	"errors"
	"fmt"

	"github.com/efa-go/verbs/cmd/efa/internal/crew"
	"github.com/efa-go/verbs/helpers"
)

// Meter measures one host's cards. Tests have a stand-in for it.
type Meter interface {
	// open finds the cards.
	open() offer
	do(context.Context, request) (answer, error)
	close()
}

// join is Run for the ranks other than 0.
func join(ctx context.Context, c *Config) (Verdict, error) {
	own := c.Meter.open()
	meeting, cancel := context.WithTimeout(ctx, c.Wait)
	defer cancel()
	group, err := c.openGroup(meeting)
	if errors.Is(err, context.DeadlineExceeded) {
		return Verdict{}, fmt.Errorf("%w; check --rendezvous, or raise --wait from %v", err, c.Wait)
	}
	if err != nil {
		return Verdict{}, err
	}
	defer group.Close()
	return participate(ctx, c, group, own)
}

// participate does what rank 0 asks.
func participate(ctx context.Context, c *Config, group helpers.Group, own offer) (Verdict, error) {
	defer c.Meter.close()
	last, err := crew.Follow[request, ending](ctx, group, hello{Host: c.Host, offer: own},
		func(ctx context.Context, r request) (any, error) { return c.Meter.do(ctx, r) })
	switch {
	case ctx.Err() != nil:
		return Verdict{}, context.Cause(ctx)
	case errors.Is(err, crew.ErrNonsense):
		return Verdict{}, fmt.Errorf("rank %d: rank 0 at %s %w; run one version on all hosts", c.Rank, c.Rendezvous, err)
	case err != nil:
		return Verdict{}, fmt.Errorf("rank %d has no verdict: %w", c.Rank, err)
	case last.Refusal != "":
		return Verdict{}, fmt.Errorf("rank %d: rank 0 at %s refused it: %s", c.Rank, c.Rendezvous, crew.Printable(last.Refusal, maxText))
	}
	return Verdict{last.Verdict.Passed, crew.Printable(last.Verdict.Summary, maxText)}, nil
}
