package launch

import (
	"encoding"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/shoenig/test/must"
)

// fill gives every field beneath v a random value. It fails for one that an order would
// lose, which only Program may have: its unexported fields are the caller's own.
func fill(t *testing.T, random *rand.Rand, v reflect.Value) {
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(int64(random.Uint64()))
	case v.CanUint():
		v.SetUint(random.Uint64())
	case kind == reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case kind == reflect.String:
		v.SetString("a\xff\x00\u2028"[:random.IntN(7)])
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(t, random, value)
			} else {
				must.True(t, v.Type() == reflect.TypeFor[Program](), must.Sprintf("%v.%s would not be sent", v.Type(), field.Name))
			}
		}
	case kind != reflect.Array && random.IntN(5) == 0: // it stays nil
	case kind == reflect.Pointer:
		if !v.Type().Implements(reflect.TypeFor[encoding.BinaryMarshaler]()) { // the seccomp tests send those
			v.Set(reflect.New(v.Type().Elem()))
			fill(t, random, v.Elem())
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range random.IntN(3) {
			key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			fill(t, random, key)
			fill(t, random, value)
			v.SetMapIndex(key, value)
		}
	case kind == reflect.Slice, kind == reflect.Array:
		if n := random.IntN(3); kind == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), n, n))
		}
		for i := range v.Len() {
			fill(t, random, v.Index(i))
		}
	default:
		t.Fatalf("a %v cannot be sent", v.Type())
	}
}

func TestOrderArrivesWholeOrNotAtAll(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		var sent, got order
		fill(t, random, reflect.ValueOf(&sent).Elem())
		data, err := sent.marshal()
		must.NoError(t, err)
		must.NoError(t, got.unmarshal(data))
		must.True(t, reflect.DeepEqual(sent, got)) // which tells nil from empty
		must.ErrorIs(t, new(order).unmarshal(data[:1+random.IntN(len(data)-1)]), errMalformed)
		must.ErrorIs(t, new(order).unmarshal(append(data, 0)), errMalformed)
	}
}

func FuzzOrder(f *testing.F) {
	seed, err := (&order{Program: &Program{Argv: []string{"/a\xff", "b c"}}, Supervise: new(supervision)}).marshal()
	must.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second order
		if first.unmarshal(data) != nil {
			return
		}
		data, err := first.marshal()
		must.NoError(t, err)
		must.NoError(t, second.unmarshal(data))
		again, err := second.marshal()
		must.NoError(t, err)
		must.Len(t, len(data), again) // the order of a map's entries varies
	})
}
