// Trusts a project together with its command hooks and the scripts that they run.
import { join } from 'node:path'
import { addHookScripts } from '../lib/access/protected/chat-sources.ts'
import { PathCollector } from '../lib/access/protected/collector.ts'
import { listClaudeHooks } from './claude-settings.ts'
import { findTrustRoot, listProjectDirectories } from './project.ts'
import { setTrust } from './trust.ts'
import { readYamlFile } from './yaml-file.ts'

/** Returns the trusted settings files that define hooks, other than those in `.chat`. */
export async function trustProject(workspace: string): Promise<string[]> {
  const root = findTrustRoot(workspace)
  const collector = new PathCollector(listProjectDirectories(workspace)[0] ?? root)
  const claudeHooks = listClaudeHooks(workspace)
  for (const { events, directory = root } of claudeHooks) addHookScripts(collector, events, directory)
  // An invalid file is reported when it is loaded.
  const projectSettings = await readYamlFile(join(root, '.chat/config.yaml')).catch(() => undefined)
  const hooksKey = Object.keys(projectSettings ?? {}).find((key) => key.toLowerCase() === 'hooks')
  if (hooksKey) addHookScripts(collector, projectSettings?.[hooksKey], root)
  const settingsFiles = claudeHooks.map(({ file }) => file)
  setTrust(root, true, [...settingsFiles, ...collector.paths])
  return settingsFiles
}
