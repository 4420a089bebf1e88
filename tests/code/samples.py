"""One small file per language. In each, `get` has a doc comment, calls `lookup`, and mentions `absent` only
in a comment, a string and a longer name."""

SAMPLES = {
    "a.py": '''\
import os
LIMIT = 3
class Cache:
    @traced
    def get(self, key: str,
            default=None) -> str:
        """Finds a value."""
        # absent
        return lookup("absent", absent_value)
def _hidden(): pass
''',
    "a.js": """\
import os from "os";
export const LIMIT = 3;
export class Cache {
  /** Finds a value. */
  get(key,
      fallback) {
    // absent
    return lookup("absent", absentValue);
  }
}
const hidden = () => 1;
""",
    "a.ts": """\
import os from "os";
export interface Store { size(): number }
export class Cache<T> implements Store {
  /** Finds a value. */
  get(key: string,
      fallback?: T): T {
    // absent
    return lookup("absent", absentValue);
  }
}
type Hidden = string;
""",
    "a.tsx": """\
import os from "os";
export const View = () => <b>absent</b>;
export class Cache {
  /** Finds a value. */
  get(key: string,
      fallback?: string) {
    // absent
    return <i>{lookup("absent", absentValue)}</i>;
  }
}
""",
    "a.go": """\
package a
import "os"
type Cache[T any] struct{ size int }
// Finds a value.
func (c *Cache[T]) get(key string,
	fallback T) T {
	// absent
	return lookup("absent", absentValue)
}
const Limit = 3
func hidden() {}
""",
    "a.rs": """\
use std::fs;
pub struct Cache<T>(T);
impl<T> Cache<T> {
    /// Finds a value.
    pub fn get(&self, key: &str,
               fallback: T) -> T {
        // absent
        lookup("absent", absent_value)
    }
}
fn hidden() {}
""",
    "A.java": """\
package a;
import java.util.Map;
public class Cache {
    /** Finds a value. */
    public String get(String key,
                      String fallback) {
        // absent
        return lookup("absent", absentValue);
    }
}
class Hidden {}
""",
    "a.c": """\
#include <stdio.h>
#define LIMIT 3
struct Cache { int size; };
/* Finds a value. */
const char *get(struct Cache *cache,
                const char *key) {
    // absent
    return lookup("absent", absent_value);
}
static void hidden(void) {}
""",
    "a.cpp": """\
#include <map>
class Cache { public: int size() const; };

// Finds a value.
const Value &Cache::get(const Key &key,
                        int fallback) {
    // absent
    return lookup("absent", absent_value);
}
static void hidden() {}
""",
    "a.rb": """\
require "json"
LIMIT = 3
class Cache
  # Finds a value.
  def get(key,
          fallback = nil)
    # absent
    lookup("absent", absent_value)
  end
end
""",
    "A.cs": """\
using System;
namespace A;
public class Cache {
    /// Finds a value.
    public string get(string key,
                      string fallback) {
        // absent
        return lookup("absent", absentValue);
    }
}
class Hidden {}
""",
    "a.php": """\
<?php
use Other\\Thing;
class Cache {
    /** Finds a value. */
    public function get(string $key,
                        $fallback = null): string {
        // absent
        return lookup("absent", $absentValue);
    }
}
""",
}
