package engine_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/helpers/internal/wire"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestRepeatedLateAndStrayMessages(t *testing.T) {
	ctx, far := efatest.Context(t), open(t, helpers.TransportConfig{}, 1, 1)
	out, in := connect(t, open(t, helpers.TransportConfig{}, 0, 1), far)
	require.NoError(t, out.Notify(ctx, 1))
	gid, qp, link := engineOf(far).Receiver()
	stray := efatest.NewNode(t, efatest.Config{})
	to := qp.Via(efatest.Own(stray.PD.CreateAH(gid))(t))
	send := func(data []byte) {
		require.NoError(t, stray.QP.PostSend(efa.Send(0, to, stray.SGE(0, copy(stray.Buf, data)))))
		stray.Next()
	}
	for i := range 2100 { // none of these uses up a receive for good
		send(make([]byte, []int{0, wire.MessageSize, wire.MessageSize + 1}[i%3]))
	}
	for _, m := range []wire.Message{
		{Kind: wire.Notice, Link: link, Seq: 0, Tag: 9},
		{Kind: wire.Notice, Link: link, Seq: math.MaxUint32, Tag: 9},
		{Kind: wire.Notice, Link: link + 1, Seq: 1, Tag: 9},
		{Kind: wire.Probe, Link: link + 1},
		{Kind: wire.Refusal, Link: link},
		{Kind: wire.CrossRequest, Link: link, Card: 200},
		{Kind: wire.CrossReply, Link: link},
	} {
		send(m.Encode(new([wire.MessageSize]byte)))
	}
	require.NoError(t, out.Notify(ctx, 2))
	for _, want := range []helpers.Tag{1, 2} {
		require.Equal(t, want, efatest.Must(in.Next(ctx))(t))
	}
}
