#version 460
#extension GL_GOOGLE_include_directive : require
/* builds: floor full f64 */

/* One workgroup goes through the whole depth of its items. */
#include "shaders/reduce/team.glsl"

void main() {
    load_parameters();
    join_team();
    item it;
    bool wanted = seek_item(it, workgroup_index() * team_count() + team);

    partial result = gather_team(accumulate(it, 0, wanted ? p.depth : 0));
    if (wanted && member == 0)
        conclude(it, result);
}
