// Package acceptance tests what other teams rely on: stored formats, ACLs, the deployment files, and extending
// Orderly from another module.
package acceptance

import "testing"

const root = "../.."

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}
