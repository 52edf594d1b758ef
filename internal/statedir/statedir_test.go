package statedir

import "testing"

func TestClaimTakesTheFirstFreeFolder(t *testing.T) {
	root := t.TempDir()
	claim := func(want int) *Dir {
		t.Helper()
		dir, err := Claim(root, "stage")
		if err != nil || dir.Path != Path(root, "stage", want) {
			t.Fatalf("claimed %+v, %v; want folder %d", dir, err, want)
		}
		t.Cleanup(func() { _ = dir.Release() })
		return dir
	}
	first := claim(0)
	claim(1)
	if err := first.Release(); err != nil {
		t.Fatal(err)
	}
	claim(0)
	claim(2)
}
