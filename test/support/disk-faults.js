import { join } from 'node:path'

/** Returns the environment variables that inject `fault` into the command's file writes. See faulty-disk.cjs. */
export const createDiskFaultEnv = (fault) => ({
  NODE_OPTIONS: `--require ${join(import.meta.dirname, 'faulty-disk.cjs')}`,
  FAULT: JSON.stringify(fault),
})
