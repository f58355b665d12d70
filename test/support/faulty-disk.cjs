// Preloaded to inject the fault in FAULT. { under, nth, marker }: the nth write below that directory is partial, and it
// and all later writes fail with ENOSPC. { under, kill }: the process is killed before that node:fs method runs.
const fs = require('node:fs')

const {
  under: directory,
  nth: failingWriteNumber,
  marker: markerPath,
  kill: killBeforeMethod,
} = JSON.parse(process.env.FAULT)
const originalFs = { ...fs }
let writeCount = 0
let isInCall = false

function isWatched(target) {
  const path = typeof target === 'number' ? originalFs.readlinkSync(`/proc/self/fd/${target}`) : String(target)
  return path.startsWith(directory) && !path.includes('/.cache/')
}

for (const methodName of [
  'writeFileSync',
  'appendFileSync',
  'writeSync',
  'fsyncSync',
  'fdatasyncSync',
  'ftruncateSync',
]) {
  fs[methodName] = (target, data, ...rest) => {
    if (isInCall || !isWatched(target)) return originalFs[methodName](target, data, ...rest)
    if (methodName === killBeforeMethod) process.kill(process.pid, 'SIGKILL')
    isInCall = true
    try {
      const allocatesSpace = methodName !== 'ftruncateSync' && failingWriteNumber !== undefined
      if (!allocatesSpace || ++writeCount < failingWriteNumber) return originalFs[methodName](target, data, ...rest)
      if (markerPath) originalFs.writeFileSync(markerPath, '')
      if (methodName === 'writeFileSync')
        originalFs.writeFileSync(
          target,
          data.slice(0, writeCount === failingWriteNumber ? data.length / 2 : 0),
          ...rest,
        )
      throw Object.assign(new Error('ENOSPC: no space left on device, write'), { code: 'ENOSPC' })
    } finally {
      isInCall = false
    }
  }
}
