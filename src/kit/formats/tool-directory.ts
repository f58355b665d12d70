// Lists the modules and scripts in a `tools/` directory without executing them.
import { join } from 'node:path'
import type { Host } from '../../api/host.ts'
import { messageOf } from '../../lib/errors.ts'
import { listToolEntries, type NamedFile, resolveModuleEntry } from '../../lib/formats/tool-files.ts'
import { readScript, type Script } from './script-header.ts'

/** A module, a script tool (`script` is set), or an invalid script tool (`problem` is set). */
type DiscoveredTool = NamedFile & { script?: Script; problem?: string }

/** Returns the tools sorted by file name. `directory` must exist. */
export async function toolsIn(directory: string, host: Host): Promise<DiscoveredTool[]> {
  host.dependOn(directory)
  const discoveredTools: DiscoveredTool[] = []
  for (const entry of listToolEntries(directory).sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const file = join(directory, entry.name)
    host.dependOn(file)
    try {
      const script = await readScript(file)
      const tool = script ? { name: script.name, file, script } : resolveModuleEntry(directory, entry)
      if (tool) discoveredTools.push(tool)
    } catch (error) {
      discoveredTools.push({ name: entry.name, file, problem: messageOf(error) })
    }
  }
  return discoveredTools
}
