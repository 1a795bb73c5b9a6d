package coord_test

import (
	"reflect"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/presence"
)

// requireOnlyMethodsOf fails if a type assertion on value could find a method that its interface lacks.
func requireOnlyMethodsOf[Interface any](t *testing.T, value Interface, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	for method := range reflect.TypeOf(value).Methods() {
		if _, ok := reflect.TypeFor[Interface]().MethodByName(method.Name); !ok {
			t.Errorf("%T, which is a %v, also has %s", value, reflect.TypeFor[Interface](), method.Name)
		}
	}
}

func TestValuesHaveOnlyTheMethodsOfTheirInterfaces(t *testing.T) {
	ctx := t.Context()
	session, err := coord.Open(ctx, memory.NewURL())
	requireOnlyMethodsOf(t, session, err)
	defer session.Close()
	requireOnlyMethodsOf(t, session.Nodes(), nil)
	requireOnlyMethodsOf(t, session.Mutex("/a"), nil)
	requireOnlyMethodsOf(t, session.Election("/b"), nil)
	lock, err := session.Mutex("/a").Lock(ctx)
	requireOnlyMethodsOf(t, lock, err)
	node, err := presence.Keep(ctx, session, "/c", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	stay, err := node.Await(ctx)
	requireOnlyMethodsOf(t, stay, err)
	both, err := coord.Combine(lock, stay)
	requireOnlyMethodsOf(t, both, err)
}

func TestOptionsKeepToThemselves(t *testing.T) {
	options := []reflect.Type{reflect.TypeFor[coord.Option](), reflect.TypeFor[coord.LockOption](), reflect.TypeFor[coord.ElectionOption](), reflect.TypeFor[coord.Condition]()}
	for i, option := range options {
		for _, other := range options[i+1:] {
			if option.ConvertibleTo(other) {
				t.Errorf("%v converts to %v", option, other)
			}
		}
		for _, field := range reflect.VisibleFields(option.In(0).Elem()) {
			if field.IsExported() {
				t.Errorf("%v shows the field %s", option, field.Name)
			}
		}
	}
}
