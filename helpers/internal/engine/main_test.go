package engine_test

import (
	"fmt"
	"net"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/efa-go/verbs/efa"
	"github.com/efa-go/verbs/efasim"
	"github.com/efa-go/verbs/helpers"
	"github.com/efa-go/verbs/helpers/internal/engine"
	"github.com/efa-go/verbs/internal/test/efatest"
)

func TestMain(m *testing.M) {
	efasim.Main(m, efasim.Config{Devices: slices.Repeat(efatest.Profiles("p5en"), 32)})
}

const access = efa.AccessLocalWrite | efa.AccessRemoteWrite

func open(t testing.TB, cfg helpers.TransportConfig, first, cards int) *helpers.Transport {
	efatest.Fabric(t)
	for i := range cards {
		cfg.Devices = append(cfg.Devices, fmt.Sprint("efa_", first+i))
	}
	return efatest.Own(helpers.OpenTransport(cfg))(t)
}

func connect(t testing.TB, near, far *helpers.Transport) (out, in *helpers.Link) {
	left, right := net.Pipe()
	var other sync.WaitGroup
	other.Go(func() { in, _ = far.Connect(t.Context(), right) })
	out = efatest.Must(near.Connect(t.Context(), left))(t)
	other.Wait()
	return out, in
}

func engineOf(t *helpers.Transport) *engine.Engine {
	return (*engine.Engine)(reflect.ValueOf(t).Elem().FieldByName("state").Elem().FieldByName("engine").UnsafePointer())
}
