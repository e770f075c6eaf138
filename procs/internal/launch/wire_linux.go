package launch

import (
	"encoding"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
)

// An order is sent as its exported fields, one after another, since both ends are of one
// release. encoding/json and encoding/gob would first study each type, which costs a new
// process time, and a supervisor a fifth more memory for the rest of its life.
//
// Numbers are varints. A string begins with its length. A pointer, slice or map begins with
// a boolean that is false for nil, and the last two then have their length.

// marshal prefixes the protocol, which a helper reads before all else.
func (o *order) marshal() ([]byte, error) {
	var e encoder
	e.number(protocol)
	e.value(reflect.ValueOf(o).Elem())
	return e.data, e.err
}

func (o *order) unmarshal(data []byte) error {
	d := decoder{data: data}
	if theirs := d.number(); theirs != protocol {
		return fmt.Errorf("the helper speaks protocol %d, and its caller %d: build both from one release", protocol, theirs)
	}
	if d.value(reflect.ValueOf(o).Elem()); d.err == nil && len(d.data) > 0 {
		return errMalformed
	}
	return d.err
}

var errMalformed = errors.New("it is malformed: build the helper and its caller from one release")

type encoder struct {
	data []byte
	err  error
}

func (e *encoder) number(n uint64) { e.data = binary.AppendUvarint(e.data, n) }

func (e *encoder) text(s string) {
	e.number(uint64(len(s)))
	e.data = append(e.data, s...)
}

func (e *encoder) boolean(b bool) bool {
	if b {
		e.number(1)
	} else {
		e.number(0)
	}
	return b
}

func (e *encoder) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.CanInt():
		e.number(uint64(v.Int()))
	case v.CanUint():
		e.number(v.Uint())
	case kind == reflect.Bool:
		e.boolean(v.Bool())
	case kind == reflect.String:
		e.text(v.String())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanInterface() {
				e.value(v.Field(i))
			}
		}
	case kind != reflect.Array && !e.boolean(!v.IsNil()):
	case kind == reflect.Pointer:
		if m, ok := v.Interface().(encoding.BinaryMarshaler); ok {
			data, err := m.MarshalBinary()
			e.err = errors.Join(e.err, err)
			e.text(string(data))
		} else {
			e.value(v.Elem())
		}
	case kind == reflect.Map:
		e.number(uint64(v.Len()))
		for entry := v.MapRange(); entry.Next(); {
			e.value(entry.Key())
			e.value(entry.Value())
		}
	default:
		if kind == reflect.Slice {
			e.number(uint64(v.Len()))
		}
		for i := range v.Len() {
			e.value(v.Index(i))
		}
	}
}

type decoder struct {
	data []byte
	err  error
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.data)
	if size <= 0 {
		d.data, d.err = nil, errMalformed
		return 0
	}
	d.data = d.data[size:]
	return n
}

// length refuses more elements than there are bytes left.
func (d *decoder) length() int {
	n := d.number()
	if n > uint64(len(d.data)) {
		d.data, d.err = nil, errMalformed
		return 0
	}
	return int(n)
}

func (d *decoder) bytes() (b []byte) {
	n := d.length()
	b, d.data = d.data[:n], d.data[n:]
	return b
}

func (d *decoder) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(int64(d.number()))
	case v.CanUint():
		v.SetUint(d.number())
	case kind == reflect.Bool:
		v.SetBool(d.number() != 0)
	case kind == reflect.String:
		v.SetString(string(d.bytes()))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				d.value(v.Field(i))
			}
		}
	case kind != reflect.Array && d.number() == 0:
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		if u, ok := v.Interface().(encoding.BinaryUnmarshaler); ok {
			err := u.UnmarshalBinary(d.bytes())
			d.err = errors.Join(d.err, err)
		} else {
			d.value(v.Elem())
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range d.length() {
			key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			d.value(key)
			d.value(value)
			v.SetMapIndex(key, value)
		}
	default:
		if kind == reflect.Slice {
			n := d.length()
			v.Set(reflect.MakeSlice(v.Type(), n, n))
		}
		for i := range v.Len() {
			d.value(v.Index(i))
		}
	}
}
