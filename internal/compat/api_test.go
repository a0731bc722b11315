package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var publicPackages = []string{"checkpoint", "epochcache", "fetcher", "store"}

// unnameable matches a type that another module cannot name, or that would tie it to our engine.
var unnameable = regexp.MustCompile(`\binternal/|cockroachdb/pebble|\b(` + strings.Join(publicPackages, "|") + `)\.[a-z_]`)

func TestGoAPI(t *testing.T) {
	begin(t)
	var all api
	for _, p := range loadPackages(t) {
		for _, name := range p.Scope().Names() {
			if o := p.Scope().Lookup(name); o.Exported() {
				all.declare(p.Name()+"."+name, o)
			}
		}
	}
	for _, fact := range all {
		if unnameable.MatchString(fact) {
			t.Errorf("an internal, unexported or Pebble type is in the API: %s", fact)
		}
	}
	checkListing(t, "api.txt", all)
}

// loadPackages reads the compiler's export data, which building this test has left in the cache.
func loadPackages(t *testing.T) (packages []*types.Package) {
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}")
	for _, name := range publicPackages {
		list.Args = append(list.Args, module+"/"+name)
	}
	list.Stderr = os.Stderr
	files := map[string]string{}
	for _, line := range splitLines(string(try(list.Output()).in(t))) {
		path, file, _ := strings.Cut(line, " ")
		files[path] = file
	}
	exports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	for _, name := range publicPackages {
		packages = append(packages, try(exports.Import(module+"/"+name)).in(t))
	}
	return packages
}

type api []string

func (a *api) add(format string, values ...any) { *a = append(*a, fmt.Sprintf(format, values...)) }

func (a *api) declare(name string, o types.Object) {
	switch o := o.(type) {
	case *types.Const:
		a.add("%s const %s = %s", name, spell(o.Type()), o.Val().ExactString())
	case *types.Var:
		a.add("%s var %s", name, spell(o.Type()))
	case *types.Func:
		a.add("%s %s", name, spell(o.Type()))
	case *types.TypeName:
		if o.IsAlias() {
			a.add("%s alias of %s", name, spell(types.Unalias(o.Type())))
			return
		}
		if s, ok := o.Type().Underlying().(*types.Struct); ok {
			a.add("%s type struct", name)
			a.fields(name, o.Type(), s)
			// A new field can take this away, and with it == and use as a map's key.
			if types.Comparable(s) && slices.ContainsFunc(slices.Collect(s.Fields()), (*types.Var).Exported) {
				a.add("%s is comparable", name)
			}
		} else {
			// An interface is one fact, because a new method breaks those who implement it.
			a.add("%s type %s", name, spell(o.Type().Underlying()))
		}
		a.methods(name, "method", o.Type())
		a.methods(name, "pointer method", types.NewPointer(o.Type()))
	}
}

// fields includes promoted ones, which a new field of the same name would hide.
func (a *api) fields(name string, outer types.Type, s *types.Struct) {
	for i := range s.NumFields() {
		f := s.Field(i)
		if found, _, _ := types.LookupFieldOrMethod(outer, true, f.Pkg(), f.Name()); f.Exported() && found == f {
			*a = append(*a, strings.TrimSpace(fmt.Sprintf("%s.%s field %s %s", name, f.Name(), spell(f.Type()), s.Tag(i))))
		}
		if inner, ok := f.Type().Underlying().(*types.Struct); ok && f.Embedded() {
			a.fields(name, outer, inner)
		}
	}
}

func (a *api) methods(name, kind string, receiver types.Type) {
	for m := range types.NewMethodSet(receiver).Methods() {
		if m.Obj().Exported() {
			a.add("%s.%s %s %s", name, m.Obj().Name(), kind, spell(m.Type()))
		}
	}
}

// spell writes a type without the names of parameters, on which no caller can depend.
func spell(t types.Type) string {
	return types.TypeString(unnamed(t), func(p *types.Package) string { return strings.TrimPrefix(p.Path(), module+"/") })
}

func unnamed(t types.Type) types.Type {
	s, ok := t.(*types.Signature)
	if !ok || s.TypeParams().Len() > 0 {
		return t
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var all []*types.Var
		for v := range tuple.Variables() {
			all = append(all, types.NewParam(token.NoPos, nil, "", unnamed(v.Type())))
		}
		return types.NewTuple(all...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(s.Params()), strip(s.Results()), s.Variadic())
}
